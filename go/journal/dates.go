package journal

import (
	"regexp"
	"slices"
	"strconv"
)

var (
	isoDate    = regexp.MustCompile("(?:^|[^0-9])([0-9]{4})-([0-9]{2})(?:-([0-9]{2}))?(?:$|[^0-9])")
	dayWord    = regexp.MustCompile("^([0-9]{1,2})(?:st|nd|rd|th)?$")
	yearWord   = regexp.MustCompile("^[0-9]{4}$")
	daysBefore = [...]int{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334}
	dateLeads  = []string{"in", "of", "during", "last", "early", "late"}
)

// A date's year and day are 0 if not given. The zero date is none.
type date struct{ year, month, day int }

// findDate gives the first date that has a month. Forms like 01/02/2024 are ambiguous, and are not guessed at.
func findDate(text string) date {
	if iso := isoDate.FindStringSubmatch(text); iso != nil && 1 <= digits(iso[2]) && digits(iso[2]) <= 12 {
		return date{digits(iso[1]), digits(iso[2]), digits(iso[3])}
	}
	found := slices.Concat([]string{"", ""}, words(text), []string{"", ""})
	for place, word := range found {
		month := language.months[word]
		if month == 0 {
			continue
		}
		before, after := found[place-1], found[place+1:place+3]
		day := dayWord.FindStringSubmatch(before)
		if before == "of" {
			day = dayWord.FindStringSubmatch(found[place-2])
		}
		if day == nil {
			day = dayWord.FindStringSubmatch(after[0])
		}
		result, year := date{month: month}, slices.IndexFunc(after, yearWord.MatchString)
		if day != nil {
			result.day = digits(day[1])
		}
		if year >= 0 {
			result.year = digits(after[year])
		}
		if day != nil || year >= 0 || slices.Contains(dateLeads, before) { // "may" and "march" are verbs too
			return result
		}
	}
	return date{}
}

// isAbout reports whether something told on one date may be about the date asked for.
// Events are mostly told a little later.
func isAbout(asked, told date) bool {
	days := daysBefore[told.month-1] - daysBefore[asked.month-1] + max(told.day, 1) - max(asked.day, 1)
	if asked.year != 0 && told.year != 0 {
		days += 365 * (told.year - asked.year)
	}
	if asked.day != 0 && told.day != 0 {
		return -3 <= days && days <= 10
	}
	return -asked.day <= days && days < 38-asked.day
}

// digits reads what a pattern matched, and gives 0 for a group that is absent.
func digits(text string) int {
	number, _ := strconv.Atoi(text)
	return number
}
