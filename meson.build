project(
  'manaq',
  ['cpp', 'c'],
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    # DPDK's headers are not ISO C. tests/install/ checks that manaq.h is.
    'c_std=gnu11',
    'optimization=2',
    'debug=false',
    'b_ndebug=true',
    'warning_level=2',
    # Most of a file's compile time goes to its headers, so a whole build compiles each target as
    # one unit. The files of a target then share their unnamed namespace.
    'unity=on',
    'unity_size=1000',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  cpp.get_supported_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion'),
  # g++ takes the sources of a unit for headers.
  cpp.get_supported_arguments('-Wno-subobject-linkage'),
  '-DALLOW_EXPERIMENTAL_API',
  # So that the compiler's cache serves a checkout in any folder.
  '-ffile-prefix-map=@0@/='.format(meson.project_source_root()),
  language: 'cpp',
)
add_project_arguments(
  '-Wshadow',
  '-Wconversion',
  '-Wno-sign-conversion',
  '-ffile-prefix-map=@0@/='.format(meson.project_source_root()),
  language: 'c',
)

dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
verbs = dependency('libibverbs', include_type: 'system')
fmt = dependency('fmt', include_type: 'system')
spdlog = dependency('spdlog', include_type: 'system')
isal = dependency('libisal', include_type: 'system')
toml = dependency('tomlplusplus', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
uring = dependency('liburing', include_type: 'system')
uuid = dependency('uuid', include_type: 'system')
crypto = dependency('libcrypto', version: '>=3.0', include_type: 'system')
threads = dependency('threads')

public_include = include_directories('include')

subdir('src')
subdir('src/verbs')
subdir('examples')
subdir('apps')

manaq_perf = executable('manaq-perf', 'apps/perf/main.cpp', dependencies: perf_parts, install: true)
manaq_cli = executable('manaq-cli', 'apps/cli/main.cpp', dependencies: cli_shell, install: true)
manaq_nvmf = executable('manaq-nvmf', 'apps/nvmf/main.cpp', dependencies: nvmf_parts, install: true)
manaq_smc = executable('manaq-smc', smc_sources, dependencies: app_common, install: true)
manaq_softnic = executable(
  'manaq-softnic',
  'apps/softnic/main.cpp',
  dependencies: app_common,
  install: true,
)
manaq_run = executable(
  'manaq-run',
  'apps/run/main.cpp',
  'apps/run/reach.cpp',
  cpp_args: '-DMANAQ_LIBDIR="@0@"'.format(get_option('prefix') / get_option('libdir')),
  dependencies: app_common,
  install: true,
)

subdir('packaging')

# The library and the programs build without the test packages.
gtest = dependency(
  'gmock',
  method: 'pkg-config',
  include_type: 'system',
  required: get_option('tests'),
)
rapidcheck = cpp.find_library('rapidcheck', required: get_option('tests'))
if gtest.found() and rapidcheck.found()
  subdir('tests')
endif
