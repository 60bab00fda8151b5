suites += {
  'cm': {
    'sources': files(
      'addresses_test.cpp',
      'calls_test.cpp',
      'connect_test.cpp',
      'fixture.cpp',
      'idle_test.cpp',
      'linux_test.cpp',
      'loss_test.cpp',
      'mtu_test.cpp',
      'peer_test.cpp',
      'route_test.cpp',
      'scale_test.cpp',
      'tshark_test.cpp',
    ),
  },
}
