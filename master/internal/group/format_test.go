package group

import (
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func upgraded(role *wire.Role) { role.NewestFormat = 2 }

func TestAFormatIsAgreedOnlyWithEveryMember(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		leader, others := all.form()
		want := func(format uint64) {
			t.Helper()
			var got uint64
			if leader.group.Agree(t.Context(), func(agreed uint64) { got = agreed }); got != format {
				t.Fatalf("the format agreed is %d, want %d", got, format)
			}
		}
		leader.pretend(upgraded)
		others[0].pretend(upgraded)
		want(1) // The third says nothing of formats, as the first release does not.
		others[1].pretend(upgraded)
		want(2)
		others[1].stop()
		want(0)
	})
}

func TestAMasterThatIsTooOldForTheLogMayNotJoin(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, all masters) {
		leader, others := all.form()
		leader.pretend(func(role *wire.Role) { role.Format = 2 })
		others[0].start(all.addresses()...)
		others[0].wantRefused("has format version 2")
	})
}
