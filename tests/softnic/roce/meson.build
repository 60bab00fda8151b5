suites += {
  'roce': {
    'sources': files(
      'transfer_test.cpp',
    ),
  },
}
