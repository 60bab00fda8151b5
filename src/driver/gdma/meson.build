sources += [['driver_gdma', files(
  'bar.cpp',
  'channel.cpp',
  'control_plane.cpp',
  'ethernet_device.cpp',
  'ethernet_port.cpp',
  'event_queue.cpp',
  'events.cpp',
  'function.cpp',
  'queue_pairs.cpp',
  'region.cpp',
  'resources.cpp',
)]]
