subdir('api')
subdir('control')
subdir('queues')
