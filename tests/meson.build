# Tests are compiled far more often than they are run for long.
quick_to_compile = ['optimization=0', 'debug=false']

test_libraries = declare_dependency(
  include_directories: include_directories('.'),
  dependencies: [manaq_internals, gtest, rapidcheck],
)

subdir('support')

# Each folder adds its suite, which becomes the program tests/NAME_tests:
#
#   suites += {'NAME': {'sources': files('a_test.cpp', 'b_test.cpp')}}
#
# An entry may also have 'dependencies', 'cpp_args', 'env' (a dictionary), and 'depends' (the
# targets that its tests run).
suites = {}
subdir('base')
subdir('runtime')
subdir('softnic/port')

foreach name, suite : suites
  test(
    name,
    executable(
      name + '_tests',
      suite['sources'],
      cpp_args: suite.get('cpp_args', []),
      dependencies: [test_support, suite.get('dependencies', [])],
      override_options: quick_to_compile,
      build_by_default: false,
    ),
    suite: name,
    protocol: 'gtest',
    env: suite.get('env', {}) + {'MANAQ_SOURCE_DIR': meson.project_source_root()},
    depends: suite.get('depends', []),
    timeout: 600,
  )
endforeach
