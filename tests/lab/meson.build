# What `./run lab` runs, besides the programs.
verbs_peer = executable(
  'verbs_peer',
  'rxe/verbs_peer.cpp',
  include_directories: include_directories('..'),
  dependencies: verbs,
  # It runs on the guest's libraries.
  link_args: ['-static-libstdc++', '-static-libgcc'],
  build_by_default: false,
)

rxe_cases = executable(
  'rxe_cases',
  files('rxe/cases.cpp', 'rxe/ends.cpp'),
  dependencies: [test_libraries, app_common],
  override_options: quick_to_compile,
  build_by_default: false,
)

cm_peer = executable(
  'cm_peer',
  files('cm_peer/main.cpp', 'cm_peer/station.cpp'),
  dependencies: [test_libraries, app_common],
  override_options: quick_to_compile,
  build_by_default: false,
)

smc_peer = executable(
  'smc_peer',
  'smc_peer/main.cpp',
  dependencies: threads,
  link_args: ['-static-libstdc++', '-static-libgcc'],
  build_by_default: false,
)

smc_writer = executable(
  'smc_writer',
  'smc_writer.cpp',
  dependencies: manaq,
  override_options: quick_to_compile,
  build_by_default: false,
)

loss_probe = executable(
  'loss_probe',
  'loss_probe.cpp',
  dependencies: [manaq, fmt],
  override_options: quick_to_compile,
  build_by_default: false,
)

alias_target('lab', loss_probe, manaq_smc, smc_peer, smc_writer, cm_peer, verbs_peer, rxe_cases)
