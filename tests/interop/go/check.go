package main

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Longer than two of the client's 30 s timers, so that only a real fault runs into it.
const patience = 100 * time.Second

// fail ends the scenario. Outside the scenario's own goroutine, it ends the process.
func fail(format string, args ...any) {
	panic(fmt.Sprintf(format, args...))
}

func succeed(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	succeed(err)
	return value
}

func equal[T any](what string, expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		fail("%s: expected %v, got %v", what, expected, actual)
	}
}

// sameItems requires the same elements, each as many times, in any order.
func sameItems(what string, expected, actual []placed) {
	if expected, actual = sorted(expected), sorted(actual); !slices.Equal(expected, actual) {
		fail("%s: expected %v, got %v", what, expected, actual)
	}
}

// refused requires an error with this response code, which the client gives only as text.
func refused(what string, code int, err error) {
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), fmt.Sprintf("code: %d,", code)) {
		fail("expected %s to be refused with code %d, got %v", what, code, err)
	}
}

func eventually(what string, condition func() bool) {
	deadline := time.Now().Add(patience)
	for !condition() {
		if time.Now().After(deadline) {
			fail("expected %s within %v", what, patience)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func receive[T any](what string, channel <-chan T) (value T) {
	select {
	case value = <-channel:
	case <-time.After(patience):
		fail("expected %s within %v", what, patience)
	}
	return value
}
