suites += {
  'port': {
    'sources': files(
      '../../wire/icrc_changes_test.cpp', '../../wire/icrc_test.cpp',
      'af_packet_test.cpp',
      'capture_test.cpp',
      'dpdk_port_test.cpp',
      'faults_test.cpp',
      'ring_test.cpp',
      'udp_test.cpp',
    ),
    'dependencies': [cpp.find_library('rte_net_ring')],
  },
}
