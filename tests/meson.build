# Tests are compiled far more often than they are run for long.
quick_to_compile = ['optimization=0', 'debug=false']
# Seeded tests try fewer cases in a slow build.
fast_build = get_option('b_sanitize') == 'none' and get_option('optimization') not in ['0', 'g']

test_libraries = declare_dependency(
  include_directories: include_directories('.'),
  dependencies: [manaq_internals, gtest, rapidcheck],
)

subdir('support')
subdir('scripts')
subdir('mesh')
subdir('bench')
subdir('install')
subdir('lab')
subdir('soak')

# Each folder adds its suite, which becomes the program tests/NAME_tests:
#
#   suites += {'NAME': {'sources': files('a_test.cpp', 'b_test.cpp')}}
#
# An entry may also have 'dependencies', 'cpp_args', 'env' (a dictionary), 'depends' (the
# targets that its tests run), and 'alone' (no other suite runs beside it).
# `meson test` names the project's root in MANAQ_SOURCE_DIR.
suites = {}
subdir('apps')
subdir('async')
subdir('base')
subdir('bus/vfio')
subdir('capi')
subdir('cli')
subdir('cm')
subdir('driver/events')
subdir('driver/objects')
subdir('driver/extended')
subdir('driver/gsi')
subdir('driver/queues')
subdir('driver/uverbs')
subdir('fuzz')
subdir('hosts')
subdir('net')
subdir('nvmf')
subdir('nvmf/auth')
subdir('nvmf/host')
subdir('nvmf/nbd')
subdir('recorded')
subdir('runtime')
subdir('sim')
subdir('smcr')
subdir('softnic/device')
subdir('softnic/link')
subdir('softnic/link/shm')
subdir('softnic/server')
subdir('vectors')
subdir('verbs')
subdir('softnic/transport')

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
    # ./run test counts the cases in this report.
    args: '--gtest_output=json:' + meson.current_build_dir() / name + '.results.json',
    env: suite.get('env', {}) + {'MANAQ_SOURCE_DIR': meson.project_source_root()},
    depends: suite.get('depends', []),
    is_parallel: not suite.get('alone', false),
    timeout: 600,
  )
endforeach
