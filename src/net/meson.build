sources += [['net', files(
  'duplicate_detection.cpp',
  'host.cpp',
  'host_resolver.cpp',
  'packets.cpp',
  'path_mtus.cpp',
  'service.cpp',
)]]
