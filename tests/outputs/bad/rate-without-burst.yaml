# :2: rate_limit: with an interval, burst must be from 1
rate_limit: {interval: 1s}
