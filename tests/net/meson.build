suites += {
  'net': {
    'sources': files(
      '../softnic/function/ethernet_test.cpp',
      'host_test.cpp',
      'network_test.cpp',
      'octets.cpp',
    ),
  },
}
