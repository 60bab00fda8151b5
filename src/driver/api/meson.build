folders += {
  'driver_api': files(
    'address_handle.cpp',
    'completion_queue.cpp',
    'device.cpp',
    'gsi.cpp',
    'memory.cpp',
    'memory_keys.cpp',
    'queue_pair.cpp',
  ),
}
