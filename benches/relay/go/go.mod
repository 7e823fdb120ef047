module keelmq/relay

go 1.22
