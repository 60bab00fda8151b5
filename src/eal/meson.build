sources += [['eal', files(
  'eal.cpp',
  'eal_log.cpp',
  'metric_offer.cpp',
  'metric_set.cpp',
  'telemetry.cpp',
)]]
