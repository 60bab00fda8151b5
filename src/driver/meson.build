sources += files(
  'queues/completion_queue.cpp',
  'queues/queue_pair.cpp',
  'queues/receive_queue.cpp',
  'queues/routes.cpp',
  'queues/send_batch.cpp',
  'queues/send_queue.cpp',
  'queues/status.cpp',
)
