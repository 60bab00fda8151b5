sources += [['capi', files(
  'calls.cpp',
  'cm_thread.cpp',
  'config.cpp',
  'connections.cpp',
  'device.cpp',
  'memory.cpp',
  'posting.cpp',
  'queues.cpp',
)]]
