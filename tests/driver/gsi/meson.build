suites += {'gsi': {'sources': files('gsi_test.cpp', 'partition_test.cpp')}}
