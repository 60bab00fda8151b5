sources += files(
  'host.cpp',
  'packets.cpp',
  'service.cpp',
)
