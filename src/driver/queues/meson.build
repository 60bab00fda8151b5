folders += {
  'driver_queues': files(
    'completion_queue.cpp',
    'queue_pair.cpp',
    'receive_queue.cpp',
    'routes.cpp',
    'send_batch.cpp',
    'send_queue.cpp',
    'status.cpp',
  ),
}
