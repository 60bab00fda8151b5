examples = {}
example_programs = []
foreach name : [
  'bursts',
  'datagrams',
  'echo_client',
  'echo_server',
  'extensions',
  'loopback',
  'one_sided',
  'own_loop',
  'own_queue_pair',
  'own_store',
  'ping',
  'replicated_store',
  'shared_port',
  'simulated_store',
  'storage',
  'streams',
]
  examples += {name: executable(name, name + '.cpp', dependencies: manaq)}
  example_programs += examples[name]
endforeach
foreach name : ['c_echo_client', 'c_echo_server']
  examples += {name: executable(name, name + '.c', dependencies: manaq)}
  example_programs += examples[name]
endforeach
