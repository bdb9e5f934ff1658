// Runs seeded histories on the test file system, and cuts the power or fails a call in each.
#pragma once

#include <bufmap/segment.hpp>

#include <functional>
#include <memory>
#include <string>

#include "power_loss/promises.hpp"

namespace bufmap::test {

// The random numbers of one step. A step that fails is repeated with the same.
struct Dice {
  unsigned operation, client, file, block, count;
};

// A structure under test, on a directory. It records in the Promises all that it does.
class Workload {
 public:
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  // Opens whatever is not open. It comes before each of the others.
  virtual Status open() = 0;
  // Every process ends without a flush.
  virtual void close() = 0;
  virtual Status step(const Dice& dice) = 0;
  virtual Status flush() = 0;
  virtual Status read(PageName name, PageImage& page) = 0;
  // Whether a page that was never written reads as zeros, if a later one was.
  virtual bool has_holes() const = 0;
};

// It places its structure in `segment`.
using MakeWorkload = std::unique_ptr<Workload> (*)(Segment& segment, const std::string& path,
                                                   Promises& promises);

// Cuts the power before each file call of each history, and after each history.
void cut_power_at_every_call(MakeWorkload make, unsigned histories);

// Runs each history once for each of its file calls, which suffers `fault`. Every step must succeed
// when it is repeated, unless a sync has really failed. Then it flushes, and cuts the power.
void fail_every_call(MakeWorkload make, unsigned histories, int fault);

// Copies the directory after each step of a history in turn, and puts it back at the end. The
// structure must then be stale, unless it shows just what it did before.
void restore_every_backup(MakeWorkload make);

// Ends a history after each step in turn, closes its segment, cuts the power and boots. The
// structure must keep every change, flushed or not.
void reboot_after_every_step(MakeWorkload make);

inline constexpr int kFileFaults[] = {EIO,
                                      ENOSPC,
                                      EMFILE,
                                      EINTR,
                                      TestFileSystem::kShortTransfer,
                                      TestFileSystem::kFailedWriteBack,
                                      TestFileSystem::kKilledSyncer};
std::string name_of_fault(int fault);

}  // namespace bufmap::test
