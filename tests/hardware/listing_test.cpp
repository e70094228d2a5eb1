#include <gmock/gmock.h>

#include "device/hardware.hpp"
#include "device/joint_buffer.hpp"

namespace sickle {
namespace {

using Names = std::vector<std::string_view>;
using testing::HasSubstr;

Listing intel(const std::string& architecture, int cores, int engines_per_core, std::vector<size_t> sub_groups) {
  return {.interface = Interface::level_zero,
          .name = architecture,
          .pci_id = "0000:03:00.0",
          .architecture = architecture,
          .sub_group_sizes = std::move(sub_groups),
          .compute_units = cores * engines_per_core,
          .compute_units_per_core = engines_per_core,
          .max_group_size = 1024,
          .local_memory = 64 << 10};
}

Listing battlemage() { return intel("bmg_g21", 20, 8, {16, 32}); }
Listing alchemist() { return intel("acm_g10", 32, 16, {8, 16, 32}); }

Listing under_opencl(Listing listing) {
  listing.interface = Interface::opencl;
  return listing;
}

TEST(Listings, IntelCardsGetMatrixUnitsOnlyFromTheirOwnTarget) {
  const Names targets{"acm_g10", "bmg_g21", "spir64"};
  for (const auto& [card, lanes, cores] : {std::tuple{battlemage(), 16, 20}, {alchemist(), 8, 32}}) {
    EXPECT_EQ(obstacle(card, targets), "");
    const DeviceCaps caps = caps_of(card, targets);
    EXPECT_EQ(caps.matrix_units, MatrixUnits::joint);
    EXPECT_FALSE(caps.is_proven);
    EXPECT_FALSE(caps.has_fragments());
    EXPECT_EQ(caps.sub_group_size, lanes);
    EXPECT_EQ(caps.compute_units, cores);
    EXPECT_LE(caps.max_group_size, JointBuffer::max_group_size);
    EXPECT_EQ(caps.local_memory + JointBuffer::bytes, card.local_memory);
  }
  const DeviceCaps fallback = caps_of(intel("acm_g11", 8, 16, {8, 16, 32}), targets);
  EXPECT_EQ(fallback.matrix_units, MatrixUnits::none);
  EXPECT_EQ(fallback.sub_group_size, 16);
  EXPECT_EQ(fallback.max_group_size, 512);
}

TEST(Listings, ObstaclesNameTheirCause) {
  EXPECT_THAT(obstacle(alchemist(), Names{"bmg_g21", "sm_80"}), HasSubstr("no code"));
  EXPECT_THAT(obstacle(battlemage(), Names{"spir64_narrow"}), HasSubstr("sub-groups of 8"));
  Listing card = battlemage();
  card.has_half = false;
  EXPECT_THAT(obstacle(card, Names{"spir64"}), HasSubstr("16-bit"));
}

TEST(Listings, AmdCardsNeedTheirTargetAndRunSubGroupsOf32) {
  const Listing card{.interface = Interface::hip, .architecture = "gfx90a", .sub_group_sizes = {64}};
  EXPECT_THAT(obstacle(card, Names{"gfx1100", "spir64"}), HasSubstr("no code"));
  EXPECT_EQ(obstacle(card, Names{"gfx90a"}), "");
  EXPECT_EQ(caps_of(card, Names{"gfx90a"}).sub_group_size, 32);
}

TEST(Listings, OnlyHoppersMatrixUnitsAreProven) {
  for (const auto& [target, image, units] : {std::tuple{"sm_75", "sm_75", MatrixUnits::none},
                                             {"sm_80", "sm_80", MatrixUnits::warp},
                                             {"sm_80_joint", "sm_80", MatrixUnits::joint},
                                             {"sm_90a", "sm_90a", MatrixUnits::warp_group},
                                             {"sm_120", "sm_120", MatrixUnits::warp}}) {
    const DeviceCaps caps =
        caps_of({.interface = Interface::cuda, .architecture = image, .local_memory = 64 << 10}, Names{target});
    EXPECT_EQ(caps.matrix_units, units) << target;
    EXPECT_EQ(caps.has_fragments(), units == MatrixUnits::warp || units == MatrixUnits::warp_group) << target;
    EXPECT_EQ(caps.is_proven, units == MatrixUnits::none || units == MatrixUnits::warp_group) << target;
  }
}

std::vector<bool> duplicates(const std::vector<Listing>& all) {
  std::vector<bool> marks;
  marks.reserve(all.size());
  for (const Listing& one : all) marks.push_back(is_duplicate(one, all, Names{"spir64"}));
  return marks;
}

TEST(Listings, EachGpuHasOneEntry) {
  const Listing card = battlemage();
  Listing twin = card, older = under_opencl(intel("cfl", 3, 8, {8, 16, 32})), nameless = under_opencl(card), bad = card;
  twin.pci_id = "0000:04:00.0";
  older.pci_id = "0000:00:02.0";
  nameless.pci_id.clear();
  bad.has_unified_addresses = false;
  using testing::ElementsAre;
  EXPECT_THAT(duplicates({under_opencl(card), under_opencl(twin), card, twin}), ElementsAre(true, true, false, false));
  EXPECT_THAT(duplicates({card, under_opencl(card), older}), ElementsAre(false, true, false));
  EXPECT_THAT(duplicates({card, nameless}), ElementsAre(false, true));
  EXPECT_THAT(duplicates({bad, under_opencl(card)}), ElementsAre(true, false));
  EXPECT_THAT(duplicates({card, card}), ElementsAre(false, false)) << "two stacks, each with its own memory";
}

}  // namespace
}  // namespace sickle
