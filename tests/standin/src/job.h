// A piece of work that a stream does in its turn.
#pragma once
#include <functional>

using Job = std::function<void()>;
