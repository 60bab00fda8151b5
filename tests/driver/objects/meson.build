# The adapter's tests use it too.
slot = declare_dependency(
  link_with: static_library(
    'slot',
    'slot.cpp',
    dependencies: test_libraries,
    override_options: quick_to_compile,
    build_by_default: false,
  ),
)

suites += {
  'control': {
    'sources': files(
      '../../bus/address_allocator_test.cpp',
      'azure_test.cpp',
      'bring_up_test.cpp',
      'lifetime_test.cpp',
      'memory_test.cpp',
      'queue_pair_test.cpp',
    ),
    'dependencies': [slot],
  },
}
