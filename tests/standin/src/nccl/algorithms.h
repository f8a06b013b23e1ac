// Turns one piece of NCCL's work into what one channel does for it.
#pragma once
#include "lane.h"

// Lanes that run at the same time.
using Stage = std::vector<Lane>;

void addP2p(Stage &stage, const Communicator &communicator, int channel, const P2pWork &work);
Lane ringLane(const Communicator &communicator, int channel, const CollectiveWork &work,
              Function function);
