sources += [['sim', files('device.cpp', 'host.cpp', 'network.cpp', 'simulation.cpp', 'world.cpp')]]
