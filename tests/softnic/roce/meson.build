suites += {
  'roce': {
    'sources': files(
      'conversation.cpp',
      'datagram_test.cpp',
      'packets.cpp',
      'requester_test.cpp',
      'responder_test.cpp',
      'script.cpp',
      'transfer_test.cpp',
      'weather_test.cpp',
    ),
  },
}
