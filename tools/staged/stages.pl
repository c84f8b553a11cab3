# stages.pl ROUNDS NAME:SECONDS... As stages.c, in Perl.
use strict;
use Time::HiRes qw(time clock);
$| = 1;

my @words = map { sprintf "%x", $_ * 2654435761 % 1e9 } 1 .. 4000;
my $text  = "@words";
sub fibonacci { $_[0] < 2 ? $_[0] : fibonacci($_[0] - 1) + fibonacci($_[0] - 2) }
my %units = (
    recurse => sub { fibonacci(17) },
    sort    => sub { my @sorted = sort @words },
    regex   => sub { my $count = () = $text =~ /\b(\w)\w*\1\b/g },
    count   => sub { my %counts; $counts{$_}++ for @words },
    format  => sub { my $line; $line .= sprintf "%8.3f", $_ / 7 for 1 .. 4000 },
);

my ($rounds, @plan) = @ARGV;
my @counts = (0) x @plan;
for my $round (1 .. $rounds) {
    for my $stage (0 .. $#plan) {
        my ($name, $seconds) = split /:/, $plan[$stage];
        printf "stage %d %s %d\n", $$, $name, time * 1e9;
        $units{$name}->() for 1 .. $counts[$stage];
        my $end = clock + $seconds;
        $units{$name}->(), $counts[$stage]++ while $round == 1 && clock < $end;
    }
}
printf "stage %d end %d\n", $$, time * 1e9;
