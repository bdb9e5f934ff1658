#include "pool/instance.hpp"

namespace bufmap::detail {

template class pool::Session<PoolDesign>;
template class pool::Pins<PoolDesign>;
template class pool::Locks<PoolDesign>;
template class pool::Frames<PoolDesign>;
template class pool::Placement<PoolDesign>;
template class pool::Views<PoolDesign>;
template class pool::Reads<PoolDesign>;
template class pool::Finder<PoolDesign>;
template class pool::Syncer<PoolDesign>;
template class pool::WriteBatch<PoolDesign>;
template class pool::Writer<PoolDesign>;
template class pool::Cleaner<PoolDesign>;
template class pool::DirtyPages<PoolDesign>;
template class pool::Checkpoint<PoolDesign>;
template class pool::Evictor<PoolDesign>;
template class pool::Loader<PoolDesign>;
template class pool::ReadAhead<PoolDesign>;
template class pool::Extender<PoolDesign>;
template class pool::Dropper<PoolDesign>;
template class pool::Client<PoolDesign>;
template class pool::Stream<PoolDesign>;

}  // namespace bufmap::detail
