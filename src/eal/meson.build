sources += [['eal', files(
  'child_telemetry.cpp',
  'eal.cpp',
  'eal_log.cpp',
  'metric_offer.cpp',
  'metric_set.cpp',
  'questions.cpp',
  'records.cpp',
  'telemetry.cpp',
  'telemetry_socket.cpp',
)]]
