suites += {
  'base': {
    'sources': files(
      'address_test.cpp',
      'error_test.cpp',
      'lazy_zeroed_test.cpp',
      'psn_test.cpp',
    ),
  },
}
