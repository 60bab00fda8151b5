#pragma once

#include "vectors/mismatch.hpp"
#include "vectors/vector.hpp"

namespace manaq::test::vectors {

// Runs the steps on the driver's queues. Throws Mismatch, which names the step.
void replay(const Vector& vector);

}  // namespace manaq::test::vectors
