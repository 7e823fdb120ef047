module keelmq/growth

go 1.22

require (
	golang.org/x/sys v0.0.0-20220722155257-8c9f86f7a55f
	keelmq/jepsen v0.0.0
)

replace keelmq/jepsen => ../../../jepsen
