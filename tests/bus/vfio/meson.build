suites += {'vfio': {'sources': files('dma_test.cpp', 'survey_test.cpp')}}
