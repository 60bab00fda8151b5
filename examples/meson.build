examples = {}
foreach name : ['datagrams', 'echo_client', 'echo_server', 'loopback', 'one_sided', 'own_loop']
  examples += {name: executable(name, name + '.cpp', dependencies: manaq)}
endforeach
example_programs = []
foreach _, program : examples
  example_programs += program
endforeach
loopback_example = examples['loopback']
