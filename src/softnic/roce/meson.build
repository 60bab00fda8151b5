folders += {
  'softnic_roce': files(
    'adapter.cpp',
    'datagrams.cpp',
    'egress.cpp',
    'engine.cpp',
    'gid_table.cpp',
    'icrc.cpp',
    'icrc_pclmul.cpp',
    'path.cpp',
    'queue_pair.cpp',
    'requester_recovery.cpp',
    'requester_responses.cpp',
    'requester_transmit.cpp',
    'responder_requests.cpp',
    'responder_transmit.cpp',
  ),
}
