package schedule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// calendar is the days, weeks and months of an entry.
type calendar struct {
	days          []dayRule
	weeks, months numbers
}

type dayRule struct {
	weekdays numbers
	// monthDay counts from the end if negative; 0 is any.
	monthDay int
}

// numbers is a set of numbers below 64.
type numbers uint64

func (s numbers) has(n int) bool { return s&(1<<n) != 0 }

// cycle is a field whose values run from 1 to size and then start again.
type cycle struct {
	what  string
	size  int
	names []string
}

var (
	weekdays = cycle{"weekday", 7, strings.Fields("monday tuesday wednesday thursday friday saturday sunday")}
	weeks    = cycle{"week", 53, nil}
	months   = cycle{"month", 12, strings.Fields("january february march april may june july august september october november december")}

	monthDays = map[string]int{
		"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5,
		"1st": 1, "2nd": 2, "3rd": 3, "4th": 4, "5th": 5, "last": -1,
	}
)

func (c cycle) all() numbers { return 1<<(c.size+1) - 2 }

func (c cycle) number(text string) (int, error) {
	if i := slices.IndexFunc(c.names, func(name string) bool { return text == name || text == name[:3] }); i >= 0 {
		return i + 1, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > c.size {
		return 0, fmt.Errorf("%q is not a %s (1 to %d)", text, c.what, c.size)
	}
	return n, nil
}

func (c cycle) parse(list string) (numbers, error) {
	if list == "" || list == "*" {
		return c.all(), nil
	}
	var set numbers
	for element := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(element, "-")
		if !isRange {
			to = from
		}
		n, err := c.number(from)
		if err != nil {
			return 0, err
		}
		last, err := c.number(to)
		if err != nil {
			return 0, err
		}
		for ; n != last; n = n%c.size + 1 {
			set |= 1 << n
		}
		set |= 1 << last
	}
	return set, nil
}

func parseCalendar(dayList, weekList, monthList string) (*calendar, error) {
	var c calendar
	for element := range strings.SplitSeq(dayList, ",") {
		rule, err := parseDayRule(element)
		if err != nil {
			return nil, err
		}
		c.days = append(c.days, rule)
	}
	var err error
	if c.weeks, err = weeks.parse(weekList); err != nil {
		return nil, err
	}
	c.months, err = parseMonths(monthList)
	return &c, err
}

func parseDayRule(element string) (rule dayRule, err error) {
	if element == "" {
		return rule, fmt.Errorf("the list of days has an empty element")
	}
	names, monthDay, hasMonthDay := strings.Cut(element, ":")
	if rule.weekdays, err = weekdays.parse(names); err != nil || !hasMonthDay {
		return rule, err
	}
	if rule.monthDay = monthDays[monthDay]; rule.monthDay == 0 {
		rule.monthDay, err = strconv.Atoi(monthDay)
	}
	if err != nil || rule.monthDay == 0 || rule.monthDay < -31 || rule.monthDay > 31 {
		return rule, fmt.Errorf("%q is not a day of the month (1 to 31, -1 to -31, first to fifth, last)", monthDay)
	}
	return rule, nil
}

func parseMonths(field string) (numbers, error) {
	list, filter, filtered := strings.Cut(field, "%")
	set, err := months.parse(list)
	if err != nil || !filtered {
		return set, err
	}
	modulusText, shiftText, shifted := strings.Cut(filter, "+")
	if !shifted {
		shiftText = "0"
	}
	modulus, modulusErr := strconv.ParseUint(modulusText, 10, 8)
	shift, shiftErr := strconv.ParseUint(shiftText, 10, 8)
	if modulusErr != nil || shiftErr != nil || modulus == 0 {
		return 0, fmt.Errorf("%q is not a month filter such as %%2 or %%3+2", "%"+filter)
	}
	for month := uint64(1); month <= 12; month++ {
		if (month+shift)%modulus != 0 {
			set &^= 1 << month
		}
	}
	return set, nil
}

// includes takes a date as midnight UTC.
func (c *calendar) includes(date time.Time) bool {
	year, month, monthDay := date.Date()
	if _, week := date.ISOWeek(); !c.months.has(int(month)) || !c.weeks.has(week) {
		return false
	}
	fromEnd := monthDay - 1 - time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	weekday := (int(date.Weekday())+6)%7 + 1
	return slices.ContainsFunc(c.days, func(rule dayRule) bool {
		return rule.weekdays.has(weekday) && (rule.monthDay == 0 || rule.monthDay == monthDay || rule.monthDay == fromEnd)
	})
}

func (c *calendar) everyDay() bool {
	return c.weeks == weeks.all() && c.months == months.all() && slices.Contains(c.days, dayRule{weekdays: weekdays.all()})
}
