// Makes every call that has a budget. check.py runs it under callgrind.
#include "count.hpp"

int main(int argc, char** argv) {
  using namespace bufmap::budgets;
  if (argc != 2) {
    std::fputs("usage: budgeted_calls EMPTY_DIRECTORY\n", stderr);
    return 2;
  }
  count_table();
  count_sync();
  count_pool(argv[1]);
  count_transactions(argv[1]);
}
