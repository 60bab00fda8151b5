# Only `./run fuzz` builds for libFuzzer, which is to follow the product and not the targets.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
unfollowed = fuzzing ? ['-fno-sanitize=fuzzer-no-link'] : []

# The parser alone: all of the shell takes minutes to compile for the fuzzer.
apps = meson.project_source_root() / 'apps'
shell_parser = declare_dependency(
  link_with: static_library(
    'shell_parser',
    files(
      apps / 'cli/shell/arguments.cpp',
      apps / 'cli/shell/grammar.cpp',
      apps / 'cli/shell/words.cpp',
      apps / 'common/program.cpp',
      apps / 'common/values.cpp',
    ),
    include_directories: include_directories('../../apps'),
    dependencies: manaq_internals,
    override_options: quick_to_compile,
    build_by_default: false,
  ),
  include_directories: include_directories('../../apps'),
)

fuzz_targets = declare_dependency(
  link_with: static_library(
    'fuzz_targets',
    files(
      '../driver/uverbs/fake_kernel.cpp',
      'attach.cpp',
      'connection_manager.cpp',
      'dhchap.cpp',
      'frames.cpp',
      'hellos.cpp',
      'input.cpp',
      'interface.cpp',
      'kernel.cpp',
      'leaks.cpp',
      'link_peer.cpp',
      'meddling_bus.cpp',
      'meddling_kernel.cpp',
      'nbd.cpp',
      'neighbours.cpp',
      'nvme.cpp',
      'ring.cpp',
      'served_link.cpp',
      'shell.cpp',
      'smc.cpp',
      'smc_syns.cpp',
      'target.cpp',
      'traffic.cpp',
      'udp.cpp',
      'vfio_user.cpp',
      'vfio_user_peer.cpp',
      'vfio_user_replies.cpp',
      'wire.cpp',
    ),
    cpp_args: unfollowed,
    dependencies: [test_libraries, shell_parser, nbd_server],
    override_options: quick_to_compile,
    build_by_default: false,
  ),
  dependencies: [shell_parser, nbd_server],
)

executable(
  'fuzzer',
  files('../support/rig.cpp', '../support/rig_tap.cpp', '../support/workers.cpp', 'libfuzzer.cpp'),
  cpp_args: unfollowed,
  link_args: '-fsanitize=fuzzer',
  dependencies: [fuzz_targets, test_libraries, cpp.find_library('rte_net_ring')],
  build_by_default: false,
)

suites += {
  'fuzz': {
    'sources': files('corpus_test.cpp', 'guessing_test.cpp', 'shortage.cpp', 'shortage_test.cpp'),
    'dependencies': [
      fuzz_targets,
      slot,
      declare_dependency(link_args: '-Wl,--wrap=mmap64,--wrap=munmap'),
    ],
  },
}
