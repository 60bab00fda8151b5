sources += files(
  'eal.cpp',
  'eal_log.cpp',
)
