sources += [['softnic_link', files(
  'capture.cpp',
  'ethdev.cpp',
  'faults.cpp',
  'frame_pool.cpp',
  'link.cpp',
  'no_fanout.cpp',
  'port.cpp',
  'port_queue.cpp',
  'rate_limiter.cpp',
  'ring.cpp',
  'tx_ring.cpp',
)]]
