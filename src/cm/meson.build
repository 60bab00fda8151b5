sources += [['cm', files(
  'agent.cpp',
  'agent_calls.cpp',
  'agent_exchanges.cpp',
  'agent_messages.cpp',
  'agent_requests.cpp',
  'mad_queue.cpp',
  'manager.cpp',
  'messages.cpp',
  'path_finder.cpp',
  'ports.cpp',
  'rules.cpp',
)]]
