sources += files(
  'device.cpp',
  'host.cpp',
  'packets.cpp',
  'service.cpp',
)
