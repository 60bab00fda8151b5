test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    files(
      'main.cpp',
      'process.cpp',
      'rig.cpp',
      'rig_tap.cpp',
      'workers.cpp',
    ),
    dependencies: test_libraries,
    override_options: quick_to_compile,
    build_by_default: false,
  ),
  dependencies: [test_libraries, cpp.find_library('rte_net_ring')],
)
