sources += [['base', files(
  'address.cpp',
  'addresses.cpp',
  'clock.cpp',
  'descriptor.cpp',
  'error.cpp',
  'kernel_files.cpp',
  'log.cpp',
  'process_descriptor.cpp',
  'service_thread.cpp',
  'shortage.cpp',
  'timer_queue.cpp',
  'version.cpp',
)]]
