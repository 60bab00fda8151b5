loopback_example = executable('loopback', 'loopback.cpp', dependencies: manaq)
