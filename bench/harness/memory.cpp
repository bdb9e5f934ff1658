#include "harness/memory.hpp"

#include "memory/mapping.hpp"

namespace bufmap::bench {

Mapping::Mapping(std::size_t bytes, Kind kind)
    : mapping_(require(detail::map_anonymous(bytes, {.huge_pages = kind == Kind::huge_pages,
                                                     .first_touch = true,
                                                     .shared = kind == Kind::shared}),
                       ("mapping " + std::to_string(bytes) + " bytes").c_str())),
      memory_(mapping_.memory().first(bytes)) {}

}  // namespace bufmap::bench
