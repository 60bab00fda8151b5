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
  'shared_port',
  'storage',
  'streams',
]
  examples += {name: executable(name, name + '.cpp', dependencies: manaq)}
  example_programs += examples[name]
endforeach
