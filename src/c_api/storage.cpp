#include <bufmap/c/storage.h>

#include "c_api/bridge.hpp"
#include "storage/file_storage.hpp"

int bufmap_storage_set_extensions(bufmap_storage* storage,
                                  const bufmap_storage_extensions* extensions) {
  return storage == nullptr ? BUFMAP_E_NULL_ARGUMENT
                            : bufmap::detail::to_code(bufmap::set_extensions(*storage, extensions));
}

int bufmap_file_storage_open(const char* directory, size_t page_size, bufmap_storage* storage) {
  return bufmap_file_storage_open_with(directory, page_size, nullptr, storage);
}

int bufmap_file_storage_open_with(const char* directory, size_t page_size,
                                  const bufmap_file_storage_options* options,
                                  bufmap_storage* storage) {
  if (storage == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  *storage = {};
  bufmap::FileStorageOptions chosen;
  if (options != nullptr) {
    if (!bufmap::detail::all_zero(options->reserved) || options->segment_blocks > UINT32_MAX) {
      return BUFMAP_E_BAD_OPTION;
    }
    chosen = {.open_files = options->open_files != 0 ? options->open_files : chosen.open_files,
              .direct_io = options->direct_io != 0,
              .read_only = options->read_only != 0,
              .names = options->names,
              .segment_blocks = static_cast<uint32_t>(options->segment_blocks),
              .is_temporary = options->is_temporary};
  }
  const auto opened = bufmap::detail::open_file_storage(directory, page_size, chosen);
  if (opened) {
    *storage = *opened;
  }
  return bufmap::detail::to_code(opened.status());
}

void bufmap_file_storage_close(bufmap_storage* storage) {
  if (storage != nullptr) {
    bufmap::detail::close_file_storage(*storage);
  }
}
