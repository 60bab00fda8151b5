sources += [['softnic_data_path', files(
  'datagrams.cpp',
  'gid_table.cpp',
  'memory_queue.cpp',
  'multicast.cpp',
  'packet_writer.cpp',
  'queue_pair.cpp',
  'scheduler.cpp',
  'shared_receives.cpp',
  'shared_state.cpp',
  'unreliable_connection.cpp',
)]]
