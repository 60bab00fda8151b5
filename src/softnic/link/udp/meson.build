sources += [['softnic_udp', files(
  'cm_addressee.cpp',
  'inbox.cpp',
  'probes.cpp',
  'sender.cpp',
  'socket_group.cpp',
  'udp_link.cpp',
  'udp_queue.cpp',
)]]
