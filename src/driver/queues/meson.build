sources += [['driver_queues', files(
  'completion_queue.cpp',
  'decoding.cpp',
  'inspector.cpp',
  'queue_pair.cpp',
  'receive_lender.cpp',
  'receive_queue.cpp',
  'routes.cpp',
  'send_fixed.cpp',
  'send_queue.cpp',
  'send_variable.cpp',
  'shared_receive_queue.cpp',
  'status.cpp',
)]]
